"""XTREME: nine tasks in 40 languages."""
