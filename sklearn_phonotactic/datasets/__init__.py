"""Phone strings of real speech, with their languages."""

from ._arabic import fetch_arabic_dialects
from ._prompts import load_prompts

__all__ = ["fetch_arabic_dialects", "load_prompts"]
