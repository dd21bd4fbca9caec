"""CoRE: several local models decode one text, token by token.

The paper is Zeng et al., "Harnessing Consistency for Robust Test-Time LLM Ensemble".
"""
