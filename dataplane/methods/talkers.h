/* The method that reports the top talkers, which capture/talkers.c estimates. */
#pragma once

#include "control/method.h"

method take_top_talkers;
