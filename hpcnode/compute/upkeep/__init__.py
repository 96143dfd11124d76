"""The administrator's programs on a node: prolog, epilog, health check and reboot."""
