// Downloads from the Hugging Face Hub. It needs libcurl (-lcurl), OpenSSL's hashes (-lcrypto), and a POSIX system.
#pragma once

#include "gradwell/hub/download.hpp"
