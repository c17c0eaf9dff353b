import struct
import zlib

from PIL import Image


def write_png_claiming(path, side):
    """One pixel, under a header that states `side` x `side`."""
    Image.new("L", (1, 1)).save(path)
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
