"""The adapter for llama.cpp's server and for its fork ik_llama.cpp."""
