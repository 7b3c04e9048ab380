"""Keeps programs that were written against version 0.1.0 working. Nothing else in the package imports from here.

moves.py says where each module and name of that version now lies. The other files adapt those whose arguments changed.
"""
