"""Runs programs with upstream's own mlir-opt and mlir-runner."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import BIN, ELEMENTS, PREAMBLE, Run, Scalar, Tensor

ONLY_USED = ("symbol-privatize=exclude=driver", "symbol-dce")
PASSES = ("convert-elementwise-to-linalg", "sparsifier")
DTYPES = {element: dtype for dtype, element in ELEMENTS.items()}
DTYPES |= {"i8": "int8", "i16": "int16", "index": "int64"}


def find_upstream(tool):
    return shutil.which(f"{tool}-22") or shutil.which(tool) or pytest.skip(f"no {tool}")


def pipe(command, text):
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, f"{done.stderr[:3000]}\n{done.stdout[-300:]}"
    return done.stdout


def transform(program, *flags):
    return pipe(
        [BIN / "sgrad-opt", "--mlir-print-local-scope", *flags], PREAMBLE + program
    )


def split_types(text):
    types, depth = [""], 0
    for token in re.findall(r"->|.", text):
        depth += (token == "<") - (token == ">")
        if token == "," and not depth:
            types.append("")
        else:
            types[-1] += token
    return [re.sub(r"^%\w+: ", "", kind.strip()) for kind in types if kind]


def get_element(kind):
    return re.match(r"(?:tensor<(?:[\d?]+x)*)?(\w+)", kind)[1]


def get_rank(kind):
    return re.match(r"tensor<((?:[\d?]+x)*)", kind)[1].count("x")


def write_input(name, value, kind):
    """A sparse input stores the elements of its data that are not zero."""
    element = get_element(kind)
    value = value.value if isinstance(value, Scalar) else value
    data = np.asarray(value.data if isinstance(value, Tensor) else value)
    data = data.astype(DTYPES[element])
    static = f"tensor<{''.join(f'{size}x' for size in data.shape)}{element}>"
    literal = f'"0x{data.tobytes().hex()}"' if data.size else ""
    if element == "i1" and data.size:
        literal = str(data.tolist()).lower()
    if not kind.startswith("tensor"):
        conversion = f"tensor.extract {name}_data[] : {static}"
    elif "#sparse" in kind:
        conversion = f"sparse_tensor.convert {name}_data : {static} to {kind}"
    else:
        conversion = f"tensor.cast {name}_data : {static} to {kind}"
    return f"""{name}_data = arith.constant dense<{literal}> : {static}
        {name} = {conversion}"""


def write_bits(value, element):
    """Prints a number exactly, as an i64."""
    steps = {
        "f32": [("extf", "f64"), ("bitcast", "i64")],
        "f64": [("bitcast", "i64")],
        "i1": [("extui", "i64")],
        "i64": [],
        "index": [("index_cast", "i64")],
    }.get(element, [("extsi", "i64")])
    lines = []
    for op, to in steps:
        lines.append(f"{value}_{to} = arith.{op} {value} : {element} to {to}")
        value, element = f"{value}_{to}", to
    return "\n".join([*lines, f"vector.print {value} : i64"])


def write_output(name, kind):
    """Prints the sizes, each entry's coordinates and value, and then a mark."""
    element, end = get_element(kind), 'vector.print str "end\\n"'
    if not kind.startswith("tensor"):
        return f"{write_bits(name, element)}\n{end}"
    dims = range(get_rank(kind))
    if not dims:
        return f"""{name}_x = tensor.extract {name}[] : {kind}
            {write_bits(f"{name}_x", element)}\n{end}"""
    sizes = "".join(
        f"""{name}_c{dim} = arith.constant {dim} : index
        {name}_n{dim} = tensor.dim {name}, {name}_c{dim} : {kind}
        vector.print {name}_n{dim} : index\n"""
        for dim in dims
    )
    return f"""{sizes}
        sparse_tensor.foreach in {name} : {kind} do {{
        ^bb0({"".join(f"%i{dim}: index, " for dim in dims)}%x: {element}):
          {chr(10).join(f"vector.print %i{dim} : index" for dim in dims)}
          {write_bits("%x", element)}
        }}
        {end}"""


def parse_output(text, kind):
    numbers = np.array([int(word) for word in text.split()], np.int64)
    rank = get_rank(kind) if kind.startswith("tensor") else 0
    dtype = np.dtype(DTYPES[get_element(kind)])
    entries = numbers[rank:].reshape(-1, rank + 1)
    values = entries[:, -1].copy()
    values = values.view(np.float64) if dtype.kind == "f" else values
    if not rank:
        return Tensor(values.astype(dtype).reshape(()))
    data, mask = np.zeros(numbers[:rank], dtype), np.zeros(numbers[:rank], bool)
    # Upstream repeats a block of a hybrid COO tensor for each of its elements.
    np.add.at(data, tuple(entries.T[:-1]), values.astype(dtype))
    mask[tuple(entries.T[:-1])] = True
    return Tensor(data, "coo", mask) if "#sparse" in kind else Tensor(data)


def call(module, function, inputs, passes=PASSES):
    """The results of a function of `module`, as `transform` prints that."""
    signature = re.search(
        rf"func\.func @{function}\((.*)\) -> \(?(.*?)\)? {{\n", module
    )
    listed = re.split(r"(?<=[>\w])\) -> (?=\(?(?:tensor|[fi]\d|index))", signature[0])
    parameters = split_types(listed[0].partition("(")[2])
    results = split_types(listed[-1].removesuffix(" {\n").removeprefix("(").rstrip(")"))
    arguments = [f"%a{i}" for i in range(len(parameters))]
    names = [f"%r{i}" for i in range(len(results))]
    driver = f"""func.func @driver() {{
        {chr(10).join(map(write_input, arguments, inputs, parameters))}
        {", ".join(names)} = call @{function}({", ".join(arguments)})
            : ({", ".join(parameters)}) -> ({", ".join(results)})
        {chr(10).join(map(write_output, names, results))}
        return
    }}}}"""
    lowered = pipe(
        [find_upstream("mlir-opt"), *(f"--{name}" for name in (*ONLY_USED, *passes))],
        module.rstrip().removesuffix("}") + driver,
    )
    runner = Path(find_upstream("mlir-runner")).resolve()
    library = runner.parents[1] / "lib/libmlir_c_runner_utils.so"
    printed = pipe(
        [
            runner,
            "-e",
            "driver",
            "--entry-point-result=void",
            f"--shared-libs={library}",
        ],
        lowered,
    )
    return list(map(parse_output, printed.split("end")[:-1], results))


def run_stock(program, inputs, passes=PASSES):
    """As `harness.run`, for a program of upstream ops."""
    results = call(transform(program), "main", inputs, passes)
    return Run(0, "", "", {f"result{i}": y for i, y in enumerate(results)})


def run_exported(program, inputs, wrt=(), cotangents=(), passes=PASSES):
    """As `harness.run`, by way of --sgrad-lower-to-upstream."""
    autodiff = [f"--sgrad-autodiff=func=main wrt={','.join(map(str, wrt))}"]
    module = transform(program, *autodiff * bool(wrt), "--sgrad-lower-to-upstream")
    assert not re.search(
        r"\bsgrad(_rt)?\.", re.sub(r'"[^"]*"|\{sgrad\.\w+\}', "", module)
    )
    function = "main_vjp" if wrt else "main"
    results = call(module, function, [*inputs, *cotangents], passes)
    names = [f"result{i}" for i in range(len(results) - len(wrt))]
    names += [f"grad{i}" for i in wrt]
    return Run(0, "", "", dict(zip(names, results, strict=True)))


def get_stored(tensor):
    """An element mask, also of a hybrid."""
    if tensor.mask is None:
        return np.ones(tensor.data.shape, bool)
    mask = tensor.mask.reshape(
        tensor.mask.shape + (1,) * (tensor.data.ndim - tensor.mask.ndim)
    )
    return np.broadcast_to(mask, tensor.data.shape)
