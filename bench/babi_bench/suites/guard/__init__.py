"""Runs inside a check's Python processes, and reports to Babi what really ran.

It runs as a copy named `babi_guard`, under the user's Python, and so imports nothing of Babi's.
Its modules import little, because every check pays for that.
"""
