"""The model file: one safetensors file whose metadata holds JSON. docs/model-file.md specifies it."""

from pbgnet.storage.model_file import read_model_file

__all__ = ["read_model_file"]
