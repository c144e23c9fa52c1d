"""Turns the records of turns into words for people: problems and their cures, labels, cases and exports."""
