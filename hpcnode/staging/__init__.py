"""Staged files as every role handles them: safe folders, packing and resumable transfers."""
