"""The settings of a token-level fusion, shared by `ChatCoRE` and by `core:` members. Nothing here needs torch."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from topla_lc.errors import UsageError, one_line, shown_value
from topla_lc.local import DEFAULT_MAX_TOKENS, LOCAL_PREFIX

AlignmentName = Literal["unite", "gac", "mined", "eva", "deepen"]
KernelName = Literal["rbf", "power", "sigmoid"]
Consistency = Literal["both", "token", "model", "none"]
NEEDS_LOCAL_MODELS = "fusion reads every model's logits, so it takes the hub names or folders of local models"
PER_MODEL = ("device", "device_map", "dtype", "revision")
"""The settings that are given once for all models, or by model name."""

_Count = Annotated[int, Field(strict=True, ge=1)]
_Positive = Annotated[float, Field(strict=True, gt=0, le=1e6)]
_Dtype = Literal["float32", "bfloat16", "float16"]
# LiteLLM's most common providers. Importing it for the whole list would take seconds.
_API_NAME = re.compile(
    r"(openai|azure|azure_ai|anthropic|bedrock|gemini|vertex_ai|mistral|cohere|groq|deepseek|xai|openrouter|ollama"
    r"|ollama_chat|together_ai|fireworks_ai|perplexity|hosted_vllm|lm_studio|litellm_proxy)/"
)


class _Validated(BaseModel):
    """Reports a wrong setting as a one-line UsageError."""

    model_config = ConfigDict(extra="forbid")

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            first = error.errors()[0]
            setting = first["loc"][0] if first["loc"] else "settings"
            if first["type"] == "extra_forbidden":
                known = ", ".join(name for name in type(self).model_fields if name in FusionSettings.model_fields)
                raise UsageError(f"ChatCoRE has no option {setting!r} here; the options are {known}") from None
            if first["type"] == "missing":
                raise UsageError(f"ChatCoRE needs {setting}") from None
            wanted = first["msg"].removeprefix("Input ")
            message = f"{setting}: {wanted[:1].lower()}{wanted[1:]}, not {shown_value(first['input'])}"
            raise UsageError(one_line(message)) from None


class FusionMethod(_Validated):
    """The settings that decide which token is picked. The defaults are the paper's."""

    kernel: KernelName = "rbf"
    """Turns disparity d into consistency: exp(-d / sigma), alpha (1 - d)^beta or 1 - sigmoid(gamma (d - 0.5))."""
    sigma: _Positive = 0.5
    """The constant of the "rbf" kernel."""
    alpha: _Positive = 1.0
    """The factor of the "power" kernel."""
    beta: _Positive = 1.0
    """The exponent of the "power" kernel."""
    gamma: _Positive = 1.0
    """The slope of the "sigmoid" kernel."""
    consistency: Consistency = "both"
    """With "token" only the token filter is used, with "model" only the weights, and "none" is the plain average."""
    entropy_term: bool = True
    """Whether a model's weight is divided by its entropy."""
    main_weight_floor: Annotated[float, Field(strict=True, ge=0, le=1)] = 0.5
    """The main model's minimum weight. It does not apply when the weights are equal."""
    top_k: _Count | None = 10
    """Each distribution is cut to this many tokens before alignment and sampling. None keeps them all."""
    sum_over_support: bool = True  # A sum over the whole vocabulary is nearly the same for every model.
    """Whether a model's consistency is summed only over tokens to which it or the main model gives mass."""
    main_ends_text: bool = True
    """Whether the text ends when the main model alone would end it."""
    keep_main_prefix: bool = True
    """Whether the main model's token is kept when it and the fused token are prefixes of one another."""


class ReplyOptions(_Validated):
    """The settings that one call may override."""

    max_tokens: _Count = DEFAULT_MAX_TOKENS
    """The longest reply, in the main model's tokens. It is 8,192 by default if that model thinks."""
    temperature: Annotated[float, Field(strict=True, ge=0, le=1e6)] = 0.0
    """0 is greedy decoding."""
    seed: Annotated[int, Field(strict=True, ge=0, lt=2**63)] | None = None
    """Gives the same text on the same kind of device."""
    stop: list[Annotated[str, Field(min_length=1)]] | None = None
    """Strings that end the reply. They are left out of it."""
    trace: bool = False
    """Puts each token's weights, and who overturned it, in `response_metadata["trace"]`."""


class FusionSettings(FusionMethod, ReplyOptions):
    """Everything that defines a fusion: its models, where they run, the method and the default reply options."""

    main: str
    """The hub name or folder of the model in whose tokens the reply is written."""
    assistants: list[str] = Field(default_factory=list)
    """The other models. With none, the main model writes alone."""
    alignment: AlignmentName = "unite"
    """How an assistant's tokens are mapped to the main model's."""
    batch_size: _Count = 8
    """The most calls that are decoded together. Concurrent calls are batched too, but streams are not."""
    device: str | dict[str, str] | None = None
    """One for all models, or by model name. The default is a GPU if there is one."""
    device_map: str | dict[str, str | dict[str, int | str]] | None = None
    """Spreads a model over several devices, as in transformers. It is "auto" or the like, or a map by model name."""
    dtype: _Dtype | dict[str, _Dtype] | None = None
    """One for all models, or by model name. The default is bfloat16 on a GPU that has it, and otherwise float32."""
    revision: str | dict[str, str] | None = None
    """The branch, tag or commit on the hub: one for all models, or by model name."""
    chat_template_kwargs: dict[str, JsonValue] | None = None
    """Variables for the models' chat templates, such as `enable_thinking`."""
    trust_remote_code: bool = False
    """Lets a model run code from its repository. It is never saved or loaded."""

    def __init__(self, **settings: Any) -> None:
        assistants = settings.get("assistants")
        for name in [settings.get("main", "?"), *(assistants if isinstance(assistants, list | tuple) else [])]:
            _check_is_local(name)
        super().__init__(**settings)
        for setting in PER_MODEL:
            if unknown := per_model(self, setting).keys() - model_names(self):
                raise UsageError(f"{setting} names {min(unknown)!r}, which is not one of the models")

    def settings(self) -> dict[str, Any]:
        """The models, and the other constructor arguments that are not at their defaults, as JSON."""
        changed = self.model_dump(mode="json", include=set(FusionSettings.model_fields), exclude_defaults=True)
        return {"main": self.main, "assistants": list(self.assistants), **changed}


def model_names(settings: FusionSettings) -> list[str]:
    """The hub names or folders, with the main model first."""
    return [name.removeprefix(LOCAL_PREFIX) for name in (settings.main, *settings.assistants)]


def per_model(settings: FusionSettings, setting: str) -> dict[str, Any]:
    """The value of such a setting by model name, whether it was given once or for each model."""
    value = getattr(settings, setting)
    if isinstance(value, dict):
        return {name.removeprefix(LOCAL_PREFIX): own for name, own in value.items()}
    return dict.fromkeys(model_names(settings), value)


def _check_is_local(name: Any) -> None:
    if not isinstance(name, str):
        raise UsageError(f"{NEEDS_LOCAL_MODELS}, not a {type(name).__name__}")
    if not name.removeprefix(LOCAL_PREFIX).strip():
        raise UsageError("a model's name is empty")
    if _API_NAME.match(name) and not Path(name).is_dir():
        raise UsageError(f"{name!r} is an API model: {NEEDS_LOCAL_MODELS} (write hf:{name} if it is one)")
