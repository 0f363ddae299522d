#pragma once
#include "halves.h"

EMULATOR_HALF(__half, half, 10)
using half = __half;
using half2 = __half2;
