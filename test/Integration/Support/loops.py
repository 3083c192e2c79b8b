"""Loops whose trip counts depend on the data, as the body of a function @f."""

from harness import Draw

SIGNATURE = "(%a: !a, %x: !v, %t: f64) -> !v"
draw = Draw(6)
INPUTS = [draw.sparse("csr", 4, 4, low=-0.7, high=0.7), draw.dense(4), 0.8]
STEP = """
    %av = sgrad.matmul %a, %v : (!a, !v) -> !v
    %sum = arith.addf %av, %x : !v
    %next = math.sin %sum : !v
    %smaller = arith.mulf %s, %t : f64"""
START = """
    %one = arith.constant 1.0 : f64
    %limit = arith.constant 0.45 : f64
    %many = arith.constant 9 : index"""
END = """
    %n = tensor.dim %x, %c0 : !v
    %scale = tensor.splat %r#1[%n] : !v
    %y = arith.mulf %r#0, %scale : !v
    %y"""


def write_while(attributes="", first="%one"):
    return f"""
    %r:2 = scf.while (%v = %x, %s = {first}) : (!v, f64) -> (!v, f64) {{
      %go = arith.cmpf ogt, %s, %limit : f64
      scf.condition(%go) %v, %s : !v, f64
    }} do {{
    ^bb0(%v: !v, %s: f64):
      {STEP}
      scf.yield %next, %smaller : !v, f64
    }} {attributes}"""


def write_idle(is_busy_first, attributes=""):
    sides = [
        f"{STEP}\nscf.yield %next, %smaller : !v, f64",
        "scf.yield %v, %s : !v, f64",
    ]
    first, second = sides if is_busy_first else sides[::-1]
    return f"""
    %r:2 = scf.for %i = %c0 to %many step %c1 iter_args(%v = %x, %s = %one) -> (!v, f64) {{
      %test = arith.cmpf {"ogt" if is_busy_first else "ole"}, %s, %limit : f64
      %new:2 = scf.if %test -> (!v, f64) {{ {first} }} else {{ {second} }}
      scf.yield %new#0, %new#1 : !v, f64
    }} {attributes}"""


LOOPS = {
    "while": write_while(),
    "while with a checkpoint": write_while("attributes {sgrad.checkpoint}"),
    "while that does not run": write_while(first="%limit"),
    "do while": f"""
    %r:3 = scf.while (%s = %one, %v = %x) : (f64, !v) -> (!v, f64, !v) {{
      {STEP}
      %go = arith.cmpf ogt, %smaller, %limit : f64
      scf.condition(%go) %next, %smaller, %v : !v, f64, !v
    }} do {{
    ^bb0(%v: !v, %s: f64, %old: !v):
      %mixed = arith.mulf %v, %old : !v
      scf.yield %s, %mixed : f64, !v
    }}""",
    "while with a sparse state": """
    %r:3 = scf.while (%v = %x, %s = %one, %m = %a) : (!v, f64, !a) -> (!v, f64, !a) {
      %go = arith.cmpf ogt, %s, %limit : f64
      scf.condition(%go) %v, %s, %m : !v, f64, !a
    } do {
    ^bb0(%v: !v, %s: f64, %m: !a):
      %power = sgrad.matmul %m, %a : (!a, !a) -> !a
      %grown = sgrad.add %power, %m : (!a, !a) -> !a
      %next = sgrad.matmul %m, %v : (!a, !v) -> !v
      %smaller = arith.mulf %s, %t : f64
      scf.yield %next, %smaller, %grown : !v, f64, !a
    }""",
    "while in a for": f"""
    %r:2 = scf.for %i = %c0 to %c2 step %c1 iter_args(%w = %x, %u = %one) -> (!v, f64) {{
      {write_while(first="%u").replace("%v = %x", "%v = %w").replace("%r:", "%inner:")}
      %again = arith.divf %inner#1, %t : f64
      scf.yield %inner#0, %again : !v, f64
    }}""",
    "idle in the else": write_idle(True),
    "idle in the then": write_idle(False),
    "idle with a checkpoint": write_idle(True, "{sgrad.checkpoint}"),
}
BODIES = {name: START + loop + END for name, loop in LOOPS.items()}
