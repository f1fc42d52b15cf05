// The start-up checks for programs that are not running: what gpuguard-doctor is built on.

#include <gpuguard/files/file_snapshot.hpp>
#include <gpuguard/preflight.hpp>
