"""The portal as a process: its sockets, its connections and its rights."""
