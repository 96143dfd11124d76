"""`hpcnode status`: the whole cluster at a glance, drawn with rich."""
