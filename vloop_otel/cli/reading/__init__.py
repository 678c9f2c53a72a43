"""The commands that read figures, from the store or through VLOOP_SERVER."""
