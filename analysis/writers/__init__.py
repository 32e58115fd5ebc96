"""The paper's thesis on real writers: do more domains lower the error, and r?"""
