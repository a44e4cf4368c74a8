"""Stores values as JSON text from which they come back equal and of the same type.

What JSON lacks is stored as a *node*: an object whose `$onward` key, its *tag*, names the type. The format is
in docs/values.md.
"""

from onward.model.values.classes import Hints
from onward.model.values.decoding import (
    decode,
    decode_arguments,
    readable,
    readable_arguments,
    stored_arguments,
)
from onward.model.values.encoding import Reference, encode, encode_arguments
from onward.model.values.error_decoding import decode_error
from onward.model.values.exceptions import encode_error
from onward.model.values.fingerprints import argument_fingerprint, fingerprint
from onward.model.values.text import MAX_BYTES, MAX_DEPTH

__all__ = [
    "MAX_BYTES",
    "MAX_DEPTH",
    "Hints",
    "Reference",
    "argument_fingerprint",
    "decode",
    "decode_arguments",
    "decode_error",
    "encode",
    "encode_arguments",
    "encode_error",
    "fingerprint",
    "readable",
    "readable_arguments",
    "stored_arguments",
]
