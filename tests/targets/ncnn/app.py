"""An app that loads and runs ncnn's files as the manual does. It needs only numpy and ncnn, of any build.

It reads requests as lines of JSON, and answers each with ncnn's status. Blobs go through an .npz file.
"""

import json
import sys

import ncnn
import numpy as np


def load(param, weights):
    net = ncnn.Net()
    net.opt.num_threads = 1
    return net, net.load_param(param) or net.load_model(weights)


def run(net, blobs, outputs):
    results = []
    with net.create_extractor() as extractor:
        for name, array in dict(np.load(blobs)).items():
            extractor.input(name, ncnn.Mat(array).clone())
        for name in outputs:
            status, blob = extractor.extract(name)
            if status or blob.empty():
                return status or -1
            results.append(np.array(blob))
    np.savez(blobs, *results)
    return 0


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "param" in request:
            net, status = load(**request)
        else:
            status = run(net, **request)
        print(status, flush=True)
