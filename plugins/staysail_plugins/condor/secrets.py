"""What must never leave the machine. Apply it as ads are read, not as they are sent: a value that
is kept can be guessed a character at a time with constraints.
"""

import re

HIDDEN = "<secret>"

# HTCondor's own list (ClassAdPrivateAttrs) is Capability, ChildClaimIds, ClaimId, ClaimIdList,
# ClaimIds, TransferKey and _condor_priv*. The schedd copies attributes under prefixes such as
# MATCH_ and MachineAttr, so parts of names count. GPUs_Capability and KeepClaimIdle are public.
_SECRET_NAME = re.compile(
    r"""
      ^_condor_priv
    | claim_?id(?!le) | transfer_?key | session_?(key|info)
    | (crypto|private|signing|api|access)_?key
    | passw(or)?d | passphrase | secret | token$ | private_?inherit | ^ec2userdata$
    | ^(match_(exp_)?|machineattr|last|orig|remote_?)?capability\d*$
    | (^|_|^orig|^last)env\d*$ | environment\d*$
    """,
    re.IGNORECASE | re.VERBOSE,
)
# <address>#birthday#sequence#[session policy]key. All but the last part is public. Users write
# these values, so no pattern may fail after a long scan, which would take quadratic time.
_CLAIM = re.compile(r"(>#\d{1,20}#\d{1,20}#)(?!\.\.\.)(?:\[[^\]]*\]?)?\w*")
_SESSION = re.compile(r"\b((?:Family)?SessionKey:)[^\s\[\"]*(?:\[[^\]]*\]?)?\w*")
# An attribute of a nested ad. Numbers stay, since a GPU's ad has Capability = 8.6.
_NESTED = re.compile(r"""([\[;]\s*'?(\w+)'?\s*=\s*)"(?:[^"\\]|\\.)*+"?""")


def is_secret(attribute: str) -> bool:
    """Whether an attribute of this name, in any case, has to be dropped."""
    return _SECRET_NAME.search(attribute) is not None


def scrub(text: str) -> str:
    """Text, or a ClassAd expression, without the claim ids and session keys that are in it."""
    if ">#" in text:
        text = _CLAIM.sub(r"\1...", text)
    if "SessionKey:" in text:
        text = _SESSION.sub(r"\1...", text)
    if "[" in text and not _is_string(text):
        text = _NESTED.sub(lambda m: f'{m[1]}"{HIDDEN}"' if is_secret(m[2]) else m[0], text)
    return text


def _is_string(text: str) -> bool:
    return text[0] == text[-1] == '"' and '"' not in text[1:-1].replace('\\"', "")
