"""A cluster with a standby: two machines that run the head's whole role, and etcd."""
