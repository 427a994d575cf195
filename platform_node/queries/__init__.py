"""What people ask of a build.

Each kind of query is one module. It has the function that a person's call runs, the dataclass that this
returns and, if other sites are asked, the `answer` that they run, which `answering.py` lists.
"""
