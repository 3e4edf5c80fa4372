import tract

import opvet


class Tract(opvet.OnnxBackend):
    name, constant_parameters, unsupported_errors = "tract", True, "Unimplemented|[Uu]nsupported"

    def run_model(self, model, feeds):
        runnable = tract.onnx().load(self.saved(model)).into_model().into_runnable()
        return [y.to_numpy() for y in runnable.run(list(feeds.values()))]


opvet_backends = opvet.hookimpl(lambda: [Tract])
