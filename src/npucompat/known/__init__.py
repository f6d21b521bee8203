"""Names the cause of a broken case, where it is a fault that has been traced in the vendor's source."""

from npucompat.known.faults import KnownFault, KnownWorkaround, known_fault_of

__all__ = ["KnownFault", "KnownWorkaround", "known_fault_of"]
