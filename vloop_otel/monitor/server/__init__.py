"""The long-running monitor behind `vloop serve`."""
