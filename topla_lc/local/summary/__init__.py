"""TOPLA-Summary's network, a Longformer encoder-decoder. Importing any module here but `layout` imports torch."""
