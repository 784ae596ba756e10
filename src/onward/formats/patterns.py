"""Regular expressions that users and models write."""

import re


def compiled(pattern: str) -> re.Pattern[str]:
    """Whatever is wrong with it is an `re.error`."""
    try:
        return re.compile(pattern)
    except OverflowError as error:
        raise re.error(str(error)) from None
    except RecursionError:
        raise re.error("its groups are nested too deeply") from None
