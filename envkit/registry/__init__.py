"""OCI registries, with no daemon: pushing and pulling images, base images, and any other blobs."""
