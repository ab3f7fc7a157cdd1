"""What Windows asks of files and their names."""

import ctypes
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from robfed_common.errors import InputError

# In SDDL: nothing inherited, and full access for the system, administrators and the file's owner.
_OWNER_ONLY = "D:P(A;;FA;;;SY)(A;;FA;;;BA)(A;;FA;;;OW)"
_ACCESS_LIST = 4  # DACL_SECURITY_INFORMATION


def check_folder_names(names: Iterable[str]) -> None:
    """Raises if Windows reserves one of the names for a device."""
    for name in names:
        if re.fullmatch(r"con|prn|aux|nul|(com|lpt)[0-9]", name, re.IGNORECASE):
            raise InputError(
                f"{name} cannot name a site: Windows takes it for a device, so no folder there "
                f"can have that name. Choose another, such as {name}-site."
            )


def restrict_to_owner(path: Path) -> None:
    """Restricts a file to its owner on Windows, which ignores mode 600. Elsewhere does nothing."""
    if sys.platform == "win32":
        security, descriptor = ctypes.WinDLL("advapi32", use_last_error=True), ctypes.c_void_p()
        is_done = security.ConvertStringSecurityDescriptorToSecurityDescriptorW(
            _OWNER_ONLY, 1, ctypes.byref(descriptor), None
        ) and security.SetFileSecurityW(str(path), _ACCESS_LIST, descriptor)
        code = ctypes.get_last_error()
        ctypes.windll.kernel32.LocalFree(descriptor)
        if not is_done:
            raise OSError(None, ctypes.FormatError(code), str(path), code)
