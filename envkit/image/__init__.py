"""From a plan to a root file system, and from that to OCI, SIF and squashfs."""
