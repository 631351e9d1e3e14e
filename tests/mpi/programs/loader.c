/* loader LIBRARY [close]: opens it, and leaves it open at exit unless told to close it. */
#include <dlfcn.h>

int main(int count, char **arguments)
{
	void *library = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL);

	return !library || (count > 2 && dlclose(library));
}
