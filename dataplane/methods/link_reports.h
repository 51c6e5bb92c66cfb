/* Describes the links to applianced. */
#pragma once

#include "control/method.h"

method get_link;
