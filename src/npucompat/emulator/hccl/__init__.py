"""HCCL for the ranks of one host. As on a card, a collective begins at its launch, and the host waits for it later."""
