"""What the built-in steps are, and the checks of a loader's arguments. No arithmetic is here."""
