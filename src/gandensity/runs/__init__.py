"""Run folders: versioned, written atomically, and safe to resume."""
