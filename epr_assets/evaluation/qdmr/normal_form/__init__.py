"""The parts of NEM: how steps are tagged, broken into small nodes and put in a canonical order."""
