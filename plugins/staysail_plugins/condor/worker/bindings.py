"""HTCondor's bindings, which have no type hints. Importing them reads its configuration."""

# mypy: disable-error-code="import-untyped, import-not-found"
import classad2
import htcondor2

__all__ = ["classad2", "htcondor2"]
