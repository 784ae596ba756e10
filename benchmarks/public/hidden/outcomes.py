import hashlib


def outcome(call, *arguments, **options):
    """What a call gives or raises, as a digest."""
    try:
        result = call(*arguments, **options)
    except Exception as error:
        result = type(error).__name__, str(error)
    return hashlib.sha256(ascii(result).encode()).hexdigest()[:16]
