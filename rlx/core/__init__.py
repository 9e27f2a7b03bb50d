"""The interfaces, settings and state handling that all parts of a run share."""
