"""The node's own web application, for clinicians, analysts and stewards, and its HTTP interface.

Pages hold no rule: each makes the service's calls in the name and role of whoever logged in. A patient's id
or values travel only in a form's body. The session keeps them under a random key, which is all a URL has.

`host` is light, so that an idle node loads no page.
"""
