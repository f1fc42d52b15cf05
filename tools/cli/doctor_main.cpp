#include "cli/doctor_command.hpp"

int main(int argc, char** argv) { return doctor::command("gpuguard-doctor", argc, argv); }
