"""Sets up hosted models through LangChain, with the time-outs and caching that its clients lack."""

import inspect
import logging
import math
import os
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel

from onward.config.settings import LEAST_CONTEXT_TOKENS, ModelSettings, is_loopback
from onward.errors import OnwardError, UsageError
from onward.formats.secrets import is_secret, redact
from onward.formats.text import one_line
from onward.models.chat import ChatModel
from onward.models.failures import explain, is_unreachable
from onward.models.prices import listed_price
from onward.models.protocol import ModelInfo
from onward.models.streamed import client_of, is_openai
from onward.models.wire import CacheMarker

_SILENT_SECONDS = 600
_PROBE_SECONDS = 10
_MOST_OUTPUT_TOKENS = 32_000
_OLLAMA_REPLY_TOKENS = 8192
_UNKNOWN_OUTPUT_TOKENS = 4096
_ASKS_FOR_A_LENGTH = ("anthropic", "anthropic_bedrock", "bedrock", "bedrock_converse")
_URL_OPTIONS = {"bedrock": "endpoint_url", "deepseek": "api_base"}
_WINDOW_KEYS = ("max_model_len", "max_context_length", "context_length", "context_window")
"""As vLLM and SGLang, Mistral, OpenRouter and Together, and Groq name it."""
_QUIET = logging.NullHandler()
_KEY_VARIABLES = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY"}
_URL_VARIABLES = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "anthropic": ("ANTHROPIC_API_URL", "ANTHROPIC_BASE_URL"),
}


def connect(provider: str, name: str, settings: ModelSettings, context_tokens: int) -> ChatModel:
    """A client for PROVIDER:NAME. It has been tried in a way that costs nothing, where there is one."""
    options: dict[str, Any] = dict(settings.model_options)
    retries = options.pop("max_retries", ModelInfo.retries)
    if not isinstance(retries, int) or retries < 0:
        raise UsageError("The model option max_retries must be a whole number. Try max_retries=20.")
    timeout = options.pop("timeout", None)
    if timeout is not None and (type(timeout) not in (int, float) or not 0 < timeout < math.inf):
        raise UsageError("The model option timeout must be a number of seconds. Try timeout=900.")
    if url := _base_url(provider, settings):
        options["base_url"] = url
    key_variable = settings.api_key_env or _KEY_VARIABLES.get(provider)
    if key_variable and "api_key" not in options:
        options |= _key(provider, key_variable, required=bool(settings.api_key_env) or not url or is_openai(url))
    secrets = [str(value) for option, value in options.items() if is_secret(option, value)]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # LangChain warns about each option that it merely passes on.
            chat = _client(provider, name, options, context_tokens, timeout or _SILENT_SECONDS)
    except ImportError as error:
        package = (getattr(error.__cause__, "name", None) or f"langchain-{provider}").replace("_", "-")
        raise UsageError(f"The provider {provider} is not installed. Run `pip install {package}`.") from None
    except Exception as error:  # Each SDK has a class of its own for a missing key or region.
        if "Unsupported provider" in str(error):
            raise UsageError(
                f"{provider!r} is no provider. Use openai:, anthropic:, ollama:, local:, or another that "
                "LangChain knows."
            ) from None
        said = one_line(redact(str(error), secrets), 240)
        raise UsageError(f"Cannot set up {provider}:{name} ({said}). Check --model-option.") from None

    model = wrap(chat, f"{provider}:{name}", provider)
    ollama_host = (os.environ.get("OLLAMA_HOST") or "localhost").rpartition("//")[2].replace("0.0.0.0", "localhost")
    local = is_loopback(url or (f"http://{ollama_host}" if provider == "ollama" else None))
    info = replace(model.info, retries=retries, billed=provider != "ollama" and not is_loopback(url), local=local)
    model = replace(model, info=info, key_variable=key_variable, secrets=secrets, streams=True)
    model = replace(model, timeout=timeout or ChatModel.timeout)
    return _probe(model, name, url)


def wrap(chat: BaseChatModel, label: str | None = None, provider: str | None = None) -> ChatModel:
    """A model around a LangChain client that is already set up."""
    if not isinstance(chat, BaseChatModel):
        raise UsageError(
            f"A {type(chat).__name__} is no model. Pass a name such as 'openai:gpt-5.6', or a LangChain chat model "
            "as it is before `bind` or `with_retry`."
        )
    identity = chat._get_ls_params()
    provider = provider or identity.get("ls_provider", "langchain")
    name = identity.get("ls_model_name") or type(chat).__name__
    profile: dict[str, Any] = dict(chat.profile or {})
    url = getattr(chat, "openai_api_base", None)
    kind = "compatible" if provider == "openai" and url and not is_openai(url) else provider
    info = ModelInfo(
        label or f"{provider}:{name}",
        window=profile.get("max_input_tokens"),
        native_tools=type(chat).bind_tools is not BaseChatModel.bind_tools,
        price=None if provider == "ollama" else listed_price(provider, name),
    )
    model = ChatModel(chat, info, kind, _cache_marker(chat, kind, name, profile))
    model.dialect.reasoning_in_every_reply = provider == "deepseek" or "api.deepseek.com" in str(url)
    own = getattr(chat, "request_timeout", None) or getattr(chat, "default_request_timeout", None)
    if client_of(chat) and isinstance(own, int | float) and own > 0:
        return replace(model, timeout=own / 1000 if client_of(chat) == "openrouter" else own)
    return model


def _base_url(provider: str, settings: ModelSettings) -> str | None:
    url = settings.base_url or next(filter(None, map(os.environ.get, _URL_VARIABLES.get(provider, ()))), None)
    if url and not url.startswith(("http://", "https://")):
        raise UsageError(f"{redact(url)!r} is no URL. Write it in full, like http://localhost:8000/v1.")
    if url and provider == "anthropic":
        return url.rstrip("/").removesuffix("/v1")  # Its client adds that.
    return url


def _key(provider: str, variable: str, required: bool) -> dict[str, str]:
    if key := os.environ.get(variable, "").strip():
        return {"api_key": key}
    if variable == "ANTHROPIC_API_KEY" and os.environ.get("ANTHROPIC_AUTH_TOKEN"):
        return {}
    if required:
        raise UsageError(f"{provider}: needs a key. Set {variable}, or leave out --model to use the embedded one.")
    return {"api_key": "none"}  # The clients insist on one, even for a server that has none.


def _client(provider: str, name: str, options: dict[str, Any], context_tokens: int, silence: float) -> BaseChatModel:
    """It never retries, since the meter does that within the budget, and gives up after `silence` seconds of it."""
    from langchain.chat_models import init_chat_model

    defaults: dict[str, Any] = {"timeout": silence, "max_retries": 0}
    is_compatible = provider == "openai" and "base_url" in options and not is_openai(options["base_url"])
    if is_compatible:
        defaults |= {"use_responses_api": False, "stream_usage": True}
    elif provider == "openai":
        defaults["model_kwargs"] = {"prompt_cache_key": "onward"}
    elif provider == "ollama":
        # Ollama silently drops the start of a prompt that exceeds its small default window, and never ends a reply.
        defaults = {
            "num_ctx": context_tokens + _OLLAMA_REPLY_TOKENS,
            "num_predict": _OLLAMA_REPLY_TOKENS,
            "client_kwargs": {"timeout": silence},
        }
    elif provider == "openrouter":
        defaults["timeout"] = math.ceil(silence * 1000)
    elif provider == "google_genai":
        defaults["max_retries"] = 1  # It counts attempts, and takes 0 for its default of five.
    elif provider in ("bedrock", "bedrock_converse"):
        defaults["timeout"] = math.ceil(silence)
    if provider in _URL_OPTIONS and "base_url" in options:
        options = {_URL_OPTIONS[provider] if key == "base_url" else key: value for key, value in options.items()}
    chat: Any = init_chat_model(name, model_provider=provider, **defaults | options)
    # Some would print a traceback for each rate limit, or a line for each key of a schema that they ignore.
    logging.getLogger(type(chat).__module__.partition(".")[0]).addHandler(_QUIET)
    if provider in _ASKS_FOR_A_LENGTH and "max_tokens" not in options:
        # The default is either the model's maximum, which leaves the prompt no room, or too short for a file.
        most = (chat.profile or {}).get("max_output_tokens") or max(chat.max_tokens or 0, _UNKNOWN_OUTPUT_TOKENS)
        chat = chat.model_copy(update={"max_tokens": min(most, _MOST_OUTPUT_TOKENS)})
    return _with_known_options(chat, pass_on=is_compatible) if provider in _KEY_VARIABLES else cast(BaseChatModel, chat)


def _with_known_options(chat: Any, pass_on: bool) -> BaseChatModel:
    """The clients raise, at the first call, on an option that they lack. Another server may well have it."""
    if hasattr(chat, "root_client"):
        calls = [chat.root_client.chat.completions.create, chat.root_client.responses.create]
    else:
        calls = [chat._client.messages.create, chat._client.beta.messages.create]
    known = {name for call in calls for name in inspect.signature(call).parameters}
    unknown = {name: chat.model_kwargs.pop(name) for name in chat.model_kwargs.keys() - known}
    if unknown and not pass_on:
        raise ValueError(f"there is no option {min(unknown)}")
    if unknown:
        chat.extra_body = {**(chat.extra_body or {}), **unknown}
    return cast(BaseChatModel, chat)


def _cache_marker(chat: BaseChatModel, provider: str, name: str, profile: dict[str, Any]) -> CacheMarker | None:
    def lifetime(seconds: float) -> dict[str, str]:
        # The default of five minutes runs from the start of a call, so it also covers the reply.
        return {"ttl": "1h"} if seconds > 180 else {}

    caches_claude = "claude" in name and (not profile or "cache" in profile or provider == "openrouter")
    if type(chat).__name__ == "ChatBedrockConverse" or getattr(chat, "beta_use_converse_api", False):
        if caches_claude:
            is_long = "1h" in str(profile.get("cache"))
            return lambda seconds: {"cachePoint": {"type": "default"} | (lifetime(seconds) if is_long else {})}
        if "amazon.nova" in name:  # It takes none after a tool's result.
            return lambda seconds: {"cachePoint": {"type": "default"}} if seconds else {}
    elif provider == "anthropic" or (caches_claude and ("bedrock" in provider or provider == "openrouter")):
        return lambda seconds: {"cache_control": {"type": "ephemeral"} | lifetime(seconds)}
    if provider == "openai" and "explicit" in profile.get("cache", {}):
        # These models cache the whole prompt by themselves, but a shorter prefix only where it is marked.
        return lambda seconds: {"prompt_cache_breakpoint": {"mode": "explicit"}} if seconds else {}
    return None


def _served_window(listed: dict[str, Any]) -> int | None:
    """From a server's list of its models, which counts the prompt and the reply together."""
    total = next((listed[key] for key in _WINDOW_KEYS if isinstance(listed.get(key), int)), None)
    return total and total - min(total // 4, _MOST_OUTPUT_TOKENS)


def _with_window(model: ChatModel, window: object) -> ChatModel:
    """The server knows best, since it may serve a model with less than its full window."""
    is_believable = isinstance(window, int) and window >= LEAST_CONTEXT_TOKENS
    return replace(model, info=replace(model.info, window=cast(int, window))) if is_believable else model


def _probe(model: ChatModel, name: str, url: str | None) -> ChatModel:
    """Find a bad key, name or URL now, and not after an hour of baseline. The answer may give the window too."""
    chat: Any = model.chat
    try:
        if model.provider == "ollama":
            capabilities = chat._client.show(name).capabilities
            if "thinking" in (capabilities or ()) and chat.reasoning is None:
                chat.reasoning = True  # It thinks anyway, but LangChain would drop the thoughts.
            return replace(model, info=replace(model.info, native_tools="tools" in (capabilities or ["tools"])))
        if model.provider == "anthropic":
            described = chat._client.models.retrieve(name, timeout=_PROBE_SECONDS)
            return _with_window(model, getattr(described, "max_input_tokens", None))
        if model.provider == "openai":
            chat.root_client.models.retrieve(name, timeout=_PROBE_SECONDS)
        elif model.provider == "compatible":
            listed = chat.root_client.models.list(timeout=_PROBE_SECONDS).data
            entry: dict[str, Any] = next((each.to_dict() for each in listed if each.id == name), {})
            return _with_window(model, _served_window(entry))
    except Exception as error:
        status = getattr(error, "status_code", None)
        # A gateway may lack this route, and a restricted key may lack the right to it.
        bad_key = status == 401 and "scope" not in str(error)
        bad_name = status == 404 and (name in str(error) if model.provider == "ollama" else not url)
        if (bad_key or bad_name) and (known := explain(error, model.info.name, model.key_variable, model.secrets)):
            raise known from None
        if is_unreachable(error) and "Connect" in type(error).__name__:
            where = url or "its usual address"
            with suppress(ValueError):
                where = urlsplit(where).netloc.rpartition("@")[2] or where
            raise OnwardError(
                f"Cannot reach {model.info.name} at {where}. Check that it is up, and check --base-url."
            ) from None
    return model
