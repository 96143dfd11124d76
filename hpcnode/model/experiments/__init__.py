"""Sweeps over named values, and the results that their instances hand back."""
