"""A whole study: its settings, its plan, and running that plan."""
