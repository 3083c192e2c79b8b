import os

import lit.formats

config.name = "SparseGrad"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = lit_config.params["build"] + "/test/lit"
# The folders of other kinds of test may hold programs too.
suites = {"Compatibility", "Conversion", "Dialect", "Transforms"}
config.excludes = set(os.listdir(config.test_source_root)) - suites
config.environment["PATH"] = os.pathsep.join(
    [lit_config.params["build"] + "/bin", lit_config.params["llvm"], os.environ["PATH"]]
)
config.substitutions.append(("%examples", config.test_source_root + "/../examples"))
