"""Figures and HTML, made from published results alone."""
