"""A script that runs llama.cpp's server from the xllamacpp bindings: embedded.py MODEL PORT CONTEXT PROJECTOR."""

import os
import sys
import threading

import xllamacpp

if __name__ == "__main__":
    parameters = xllamacpp.CommonParams()
    parameters.model.path = sys.argv[1]
    parameters.port = int(sys.argv[2])
    parameters.n_ctx = int(sys.argv[3])
    parameters.mmproj.path = sys.argv[4]
    parameters.hostnames = ["127.0.0.1"]
    parameters.api_keys = [os.environ["LLAMA_API_KEY"]]
    parameters.ui = False
    try:
        server = xllamacpp.Server(parameters)
    except RuntimeError as error:
        sys.exit(str(error))
    threading.Event().wait()
