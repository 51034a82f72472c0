"""Several apps on one model: are they told apart, and is each change found, named and followed by itself?"""
