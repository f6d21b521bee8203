"""What the CPU says about a case before the device is asked, and how that is shared and kept."""
