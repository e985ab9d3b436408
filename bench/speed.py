"""Measure the ratios of docs/performance.md: python -m bench.speed [PART ...] [--device cuda] [--out FILE]"""

import argparse
from pathlib import Path

from bench.convolutions import convolution_table
from bench.grid import device_table, loop_table, method_table, product_table
from bench.kernel import kernel_table
from bench.scaling import cores_table, scaling_table
from bench.stacking import calls_table, seeds_table
from bench.startup import startup_table
from cllbench.devices import hardware_name, resolve_device
from cllbench.errors import InputError, unknown
from cllbench.files import write_atomically
from cllbench.study.planning import provenance

PARTS = {
    "kernel": kernel_table,
    "loop": loop_table,
    "product": product_table,
    "method": method_table,
    "calls": calls_table,
    "seeds": seeds_table,
    "cores": cores_table,
    "scaling": scaling_table,
    "startup": startup_table,
    "dense": device_table,
    "cnn": convolution_table,
}
_ABOUT_THE_CPU = ("calls", "seeds", "cores", "scaling", "startup")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"among {', '.join(PARTS)}; default: all that suit the device"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, help="a Markdown file to write as well")
    arguments = parser.parse_args()
    try:
        device = resolve_device(arguments.device)
        for part in set(arguments.parts) - PARTS.keys():
            raise unknown("part", part, PARTS)
        made_with = ", ".join(f"{name} {value}" for name, value in provenance(hardware_name(device)).items())
        blocks = [f"Made with: {made_with}\n"]
        for part in arguments.parts or [
            part for part in PARTS if part not in _ABOUT_THE_CPU or device.type == "cpu"
        ]:
            blocks.append(PARTS[part](device))
            print(blocks[-1], flush=True)
            if arguments.out:
                write_atomically(arguments.out, "\n".join(blocks))
        print(blocks[0])
    except InputError as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
