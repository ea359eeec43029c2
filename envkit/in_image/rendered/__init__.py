"""The steps of a rendered recipe. A Dockerfile, an Apptainer definition and a flake all run these."""
