"""The behaviour suite: scripted probes of a framework, judged by the wire and by side effects."""
